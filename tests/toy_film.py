"""A third kind of film, in a package of its own: a culture, with units and words of its own."""

from dataclasses import replace
from functools import partial

from giemsa.fields.film import Film
from giemsa.fields.objects import RED_CELL, match_objects
from giemsa.fields.scorer import FieldScorer
from giemsa.fields.screening import Screening
from giemsa.fields.stain import FieldCrops
from giemsa.fields.thin import find_thin_objects
from giemsa.lightning_modules.fields.field_model import FieldModel


class CultureFilm(Film):
    name, decimals = "culture", 1
    denominator, denominator_a_microlitre = "red_cells", 1_000_000
    legend, finder_sentence = "a dot marks a cultured cell", "Cultured cells were found as in a thin smear."

    def prepare(self, photograph):
        return photograph

    def match(self, annotated, objects, scores):
        return match_objects(annotated, objects)

    def chances(self, fields):
        return fields["red_cells"]

    def per_red_cell(self, figures, counts):
        return figures

    def describe_count(self, counts):
        return f"{counts['infected']} cultured cells are infected"

    def describe_density(self, counts):
        return f"The culture stands at {counts['parasitaemia']}%."

    def describe_rates(self, lowest, median, highest):
        return f"{median:.1%} of the cultured cells"


class CultureModel(FieldModel):
    """It borrows the thin film's samples and measures."""

    film, kinds = CultureFilm(), (RED_CELL,)
    examples = "giemsa.datamodules.fields.thin_examples.ThinExamples"
    job = "giemsa.jobs.fields.thin_job.ThinJob"
    prevalence, least_sensitivity = 0.1, 0.85

    def field_scorer(self):
        return self._scorer(self.operating_point.screening)

    def evaluation_scorer(self):
        return self._scorer(Screening())

    def _scorer(self, screening):
        classifier = replace(self.crop_classifier(), screen=self.screen, screening=screening)
        finder = partial(find_thin_objects, device=self.device, spots=False)
        return FieldScorer(self.film, self.kinds, finder, FieldCrops, classifier)
