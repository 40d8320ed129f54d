"""What the usual class names mean."""

import re

from giemsa.spelling import normalise_name, normalise_value

# These answer a question, which need not be "is it infected?".
_ANSWERS = {"1": True, "yes": True, "true": True, "0": False, "no": False, "false": False}
_DIAGNOSES = {
    **dict.fromkeys(("parasitized", "parasitised", "infected", "positive", "pos", "+", "+ve", "malaria"), True),
    **dict.fromkeys(("uninfected", "non_infected", "not_infected", "healthy", "normal"), False),
    **dict.fromkeys(("negative", "neg", "-", "-ve"), False),
}
SPECIES = ("falciparum", "vivax", "ovale", "malariae", "knowlesi")
# What a model of whole fields may also name, in the order of its outputs.
SUBTYPES = {"stage": ("ring", "trophozoite", "schizont", "gametocyte"), "species": SPECIES}


def class_key(name: str) -> str:
    """Equal for two spellings of one class. The codes -1 and 1 are two classes; 2 and 2.0 are one."""
    sign = "-" if normalise_value(name).startswith("-") else ""
    return sign + re.sub(r"^(\d+)[_,]0+$", r"\1", normalise_name(name))


def means_infected(name: str) -> bool | None:
    """What a usual class name says, or None for any other name."""
    return _ANSWERS.get(class_key(name), diagnosis_of(name))


def diagnosis_of(name: str) -> bool | None:
    return _DIAGNOSES.get(class_key(name).removeprefix("thick_").removeprefix("thin_"))
