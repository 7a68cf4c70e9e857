"""The words that `gender_neutral` keeps out of a caption.

Most are swapped for a neutral one after the search. Banning them there changes what the model says of the photo: "a
man and a woman" become "a person and a child".
"""

from .plurals import plurals

_NOUNS = {
    "person": "man woman guy lady gentleman businessman businesswoman",
    "child": "boy girl son daughter schoolboy schoolgirl",
    "parent": "mother father mom dad",
    "grandparent": "grandmother grandfather grandma grandpa",
    "sibling": "brother sister",
    "partner": "husband wife boyfriend girlfriend",
    "newlywed": "bride groom",
    "police officer": "policeman policewoman",
    "firefighter": "fireman",
    "fisher": "fisherman",
    "worker": "workman",
    "rider": "cowboy cowgirl horseman",
    "server": "waiter waitress",
    "dancer": "ballerina",
    "performer": "actress",
}
_SINGULARS = {word: neutral for neutral, words in _NOUNS.items() for word in words.split()}
NEUTRAL = _SINGULARS | {plurals(word)[0]: plurals(neutral)[0] for word, neutral in _SINGULARS.items()}
NEUTRAL |= {"his": "their", "her": "their", "him": "them", "himself": "themselves", "herself": "themselves"}
# No single word can stand for these, so the search bans them.
BANNED = ("he", "she", "hers", "male", "female")
# A gendered word, unless it is part of a thing's name.
GENDERED = (
    r"(?i)(?<!snow )(?<!spider )(?<!gingerbread )(?<!iron )(?!cow(?:boy|girl) (?:hat|boot)|lady bug|girl scout)"
    rf"\b(?:{'|'.join(NEUTRAL)})\b"
)
