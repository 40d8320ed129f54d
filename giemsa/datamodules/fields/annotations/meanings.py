"""What the names that annotators give to objects mean."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from giemsa.class_names import SPECIES, class_key, diagnosis_of
from giemsa.errors import UserError, format_list
from giemsa.spelling import normalise_value

UNINFECTED = "uninfected"
INFECTED = "infected"
WHITE_CELL = "white_cell"
OTHER = "other"
IGNORED = "ignored"

_MOST_NAMES_SHOWN = 100
_CHOICES = f"{UNINFECTED}, {INFECTED}, {WHITE_CELL}, {OTHER} or {IGNORED}, or a stage or species such as 'vivax ring'"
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
    "parasite": "parasite|plasmodium|plasmodia|merozoite",
    "healthy": "(un|non|not)(infected|parasiti[sz]ed)|healthy|normal|negative|neg",
    "not": "un|non|not|no",
    "red": "red|rbc|erythrocyte|reticulocyte",
    WHITE_CELL: "white|wbc|leu[ck]ocyte|(neutro|eosino|baso)phil|(lympho|mono|granulo)cyte",
    OTHER: "other|platelet|thrombocyte|art[ei]fact|debris|dust|dirt|stain|precipitat(e|ion)|bubble|bacteria|distractor",
    IGNORED: "ignored?|difficult|unsure|uncertain|unclear|doubtful|ambiguous",
    "filler": "cell|blood|p|spp?|stage|form|early|late|young|(im)?mature|(fe)?male|thick|thin|air",
}


@dataclass(frozen=True)
class Meaning:
    kind: str
    stage: str = ""
    species: str = ""


def meaning_of(name: str, class_names: Mapping[str, str]) -> Meaning | None:
    """The meaning that the user gave to a name, or else its usual one, if it has one."""
    for theirs, ours in class_names.items():
        if class_key(str(theirs)) == class_key(name):
            if (meaning := _usual_meaning(str(ours))) is None:
                raise UserError(f"--data.class_names gives '{theirs}' the meaning '{ours}'. Use {_CHOICES}.")
            return meaning
    return _usual_meaning(name)


def require_meanings(names: pd.Series, class_names: Mapping[str, str], where: str) -> dict[str, Meaning]:
    """The meaning of each name. One error asks about all those that have none."""
    counts = names.value_counts()
    meanings = {name: meaning for name in counts.index if (meaning := meaning_of(name, class_names))}
    if unknown := [name for name in counts.index if name not in meanings]:
        listed = format_list((f"'{name}' ({counts[name]:,})" for name in unknown), _MOST_NAMES_SHOWN)
        flag = json.dumps({**class_names, **dict.fromkeys(unknown[:_MOST_NAMES_SHOWN], "MEANING")}, ensure_ascii=False)
        raise UserError(
            f"{where} has classes whose meaning is not known: {listed}. "
            f"Add --data.class_names {shlex.quote(flag)}, where each MEANING is {_CHOICES}."
        )
    return meanings


def _usual_meaning(name: str) -> Meaning | None:
    if (is_infected := diagnosis_of(name)) is not None:
        return Meaning(INFECTED if is_infected else UNINFECTED)
    text = normalise_value(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    # "Pf-" and "malaria (-)" say that there is none.
    if re.search(r"-\W*$", text):
        return None
    text = re.sub(r"\bp[. ]+(?=[fvomk](\b|_))", "p", text)
    senses = {_sense_of(word) for word in re.findall(r"[^\s_\-–.,/:()]+", text)} - {"filler"}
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
    return Meaning(INFECTED, _only(stages), _only(senses & set(SPECIES)))


def _sense_of(word: str) -> str:
    return next((sense for sense, spellings in _WORDS.items() if re.fullmatch(f"({spellings})s?", word)), "unknown")


def _only(names: set[str]) -> str:
    return next(iter(names)) if len(names) == 1 else ""
