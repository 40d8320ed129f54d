"""What the names that annotators give to objects mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from giemsa.class_names import SPECIES, class_key, diagnosis_of
from giemsa.errors import UserError
from giemsa.spelling import normalise_value

UNINFECTED = "uninfected"
INFECTED = "infected"
WHITE_CELL = "white_cell"
OTHER = "other"
IGNORED = "ignored"

CHOICES = f"{UNINFECTED}, {INFECTED}, {WHITE_CELL}, {OTHER} or {IGNORED}, or a stage or species such as 'vivax ring'"
_STAGES = {
    "ring": "ring(form)?",
    "trophozoite": "tropho?|trophozoite",
    "schizont": "schizont",
    "gametocyte": "(micro|macro)?gametocyte",
}
# Each may take a plural s. A name is known only if all its words are.
_WORDS = {
    **_STAGES,
    **{species: f"p?{species}|p{species[0]}" for species in SPECIES},
    "infected": "infected|parasiti[sz]ed|malarial?|positive|pos|[ip]rbc",
    "parasite": "parasite|pspp?|plasmodium|plasmodia|merozoite",
    "healthy": "(un|non|not)(infected|parasiti[sz]ed)|healthy|normal|negative|neg",
    "not": "un|non|not|no",
    "red": "red|rbc|erythrocyte|reticulocyte",
    WHITE_CELL: "white|wbc|leu[ck]ocyte|(neutro|eosino|baso)phil|(lympho|mono|granulo)cyte",
    OTHER: "other|platelet|thrombocyte|art[ei]fact|debris|dust|dirt|stain|precipitat(e|ion)|bubble|bacteria|distractor",
    IGNORED: "ignored?|difficult|unsure|uncertain|unclear|doubtful|ambiguous",
    "filler": "cell|blood|spp?|stage|form|early|late|young|(im)?mature|(fe)?male|thick|thin|air",
}


@dataclass(frozen=True)
class Meaning:
    kind: str
    stage: str = ""
    species: str = ""


def meaning_of(name: str, class_names: Mapping[str, str]) -> Meaning | None:
    """The meaning that the user gave to a name, or else its usual one, if it has one."""
    return given_meaning(name, class_names) or _usual_meaning(name)


def given_meaning(name: str, class_names: Mapping[str, str]) -> Meaning | None:
    for theirs, ours in class_names.items():
        if class_key(str(theirs)) == class_key(name):
            if (meaning := _usual_meaning(str(ours))) is None:
                raise UserError(f"--data.class_names gives '{theirs}' the meaning '{ours}'. Use {CHOICES}.")
            return meaning
    return None


@lru_cache(maxsize=10_000)
def names_any_cell(name: str) -> bool:
    """Whether a name, such as rbc or cell or none at all, leaves it open if the cell is infected."""
    return bool(re.fullmatch(r"object|region|roi|box", normalise_value(name))) or _senses_in(_spaced(name)) <= {"red"}


@lru_cache(maxsize=10_000)
def _usual_meaning(name: str) -> Meaning | None:
    if (is_infected := diagnosis_of(name)) is not None:
        return Meaning(INFECTED if is_infected else UNINFECTED)
    text = _spaced(name)
    # "Pf-" and "malaria (-)" say that there is none.
    if re.search(r"-\W*$", text):
        return None
    senses = _senses_in(text)
    if not senses or "unknown" in senses:
        return None
    if "not" in senses:
        rest = senses - {"not", "red"}
        if rest == {"parasite"}:
            return Meaning(UNINFECTED if re.match(r"no[\W_]", text) else OTHER)
        return Meaning(UNINFECTED) if rest == {"infected"} else None
    if IGNORED in senses:
        return Meaning(IGNORED)
    for kind in (WHITE_CELL, OTHER):
        if kind in senses:
            return Meaning(kind) if senses <= {kind, "healthy"} else None
    if senses <= {"healthy", "red"}:
        return Meaning(UNINFECTED)
    if "healthy" in senses:
        return Meaning(UNINFECTED) if re.fullmatch(r"malaria[\W_]+neg(ative)?", text) else None
    # A ring is a young trophozoite.
    stages = senses & _STAGES.keys() - ({"trophozoite"} if "ring" in senses else set())
    return Meaning(INFECTED, only(stages), only(senses & set(SPECIES)))


def _spaced(name: str) -> str:
    return normalise_value(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _senses_in(text: str) -> set[str]:
    # A lone p stands for Plasmodium before a species, and for parasitised before rbc. Anywhere else it is unknown.
    joined = re.sub(rf"(?<![^\W_])([pi])[\s._-]+(?=([fvomk]|{'|'.join(SPECIES)}|rbcs?|spp?)(\b|_))", r"\1", text)
    words = re.findall(r"[^\s_\-–.,/:()]+", joined)
    return {_sense_of(word) for word in words} - {"filler"}


def _sense_of(word: str) -> str:
    return next((sense for sense, spellings in _WORDS.items() if re.fullmatch(f"({spellings})s?", word)), "unknown")


def only(names: set[str]) -> str:
    return next(iter(names)) if len(names) == 1 else ""
