"""Words that keep their capitals, for models that write in lower case. Model-labelled, from caption vocabularies."""

_NAMES = """
Africa, African, Alaska, America, American, Amish, Arabic, Asia, Asian, Atlantic, Australia, Australian, Bengal,
Brazilian, Britain, British, Buddhist, California, Canada, Canadian, Caribbean, Caucasian, Chinese, Christian, Danish,
Dutch, Egyptian, England, English, Europe, European, Florida, France, French, German, Germany, Gothic, Greek, Hawaii,
Hawaiian, Hindu, Hispanic, India, Indian, Irish, Islamic, Italian, Italy, Japan, Japanese, Jewish, Korean,
Mediterranean, Mexican, Mexico, Middle Eastern, Muslim, Native American, Oklahoma, Pacific, Persian, Roman, Russian,
Scottish, Siamese, Spain, Spanish, Swiss, Texas, Thai, UK, United States, USA, Victorian, Big Ben, Boston, Broadway,
Brussels, Chicago, Chinatown, Eiffel Tower, Empire State Building, Golden Gate Bridge, Hollywood, Las Vegas, London,
Los Angeles, Miami, New York, New York City, Paris, Prague, Prague Castle, San Francisco, Seattle, Statue of Liberty,
Thames, Times Square, Tokyo, Tokyo Tower, Tower Bridge, Vancouver, Venice, Washington, Barack, Batman, Buddha, Darth
Vader, Elvis, Jesus, Mario, Michael, Michael Jackson, Mickey, Mickey Mouse, Obama, Santa, Santa Claus, Spiderman,
Superman, Tinkerbell, Winnie the Pooh, Christmas, Easter, Halloween, Olympic, Olympics, Thanksgiving, Monday, Tuesday,
Wednesday, Thursday, Friday, Saturday, Sunday, Clydesdale, Doberman, Ferris, Labrador, Newfoundland, Pomeranian,
Rottweiler, Samoyed, Shetland, Adidas, Amtrak, Audi, Barbie, BMW, Chevrolet, Coca Cola, Disney, FedEx, Harley, Harley
Davidson, Hello Kitty, Honda, iPad, iPhone, iPod, Lego, Louis Vuitton, Lufthansa, MacBook, McDonald, Mercedes, Mets,
Nike, Nintendo, Nokia, Pepsi, Red Sox, Samsung, Segway, Sony, Sooners, Starbucks, Tabasco, Toyota, Vespa, Volkswagen,
Wii, Xbox, Yamaha, Yankees, 3D, ATM, ATV, BBQ, BMX, CD, CRT, DJ, DVD, GPS, I, MP3, PC, QR, RV, SUV, TV, USB, VCR
"""
PROPER_NAMES = {name.lower(): name for name in " ".join(_NAMES.split()).split(", ")}
# The longest first, and each with its plural.
PROPER_NAME = rf"\b({'|'.join(sorted(PROPER_NAMES, key=len, reverse=True))})(?=(?:(?<=\w\w)s)?\b)"
