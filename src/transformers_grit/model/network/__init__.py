"""The paper, in plain PyTorch: backbone, regions, grid, fusion, caption generator and losses."""
