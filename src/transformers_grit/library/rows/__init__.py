"""A JSON Lines or CSV file of rows, which a later run goes on with."""
