"""A trained model that reads photographs: from Python, and for the command once their records are made."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import pandas as pd
import torch
from PIL import Image

from giemsa import checkpoint as checkpoints
from giemsa.datamodules.fields.photograph_files import photographs_at_once, prepare_photograph
from giemsa.datamodules.fields.photograph_listing import KNOWN_COLUMNS, RED_CELL_COUNTS, WHITE_CELL_COUNTS
from giemsa.datamodules.fields.photographs import refuse_ill_controls
from giemsa.diagnosis import counts
from giemsa.diagnosis.expectations import Controls, Expectations
from giemsa.diagnosis.given import Given, Listed, photographs_of, require_count
from giemsa.diagnosis.patients import diagnose_patients
from giemsa.diagnosis.review import apply_verdicts
from giemsa.diagnosis.survey import Survey, measure_sensitivity
from giemsa.diagnosis.wording import about_photographs
from giemsa.errors import UserError, format_list
from giemsa.fields.records import FieldRecord, record_all
from giemsa.lightning_modules.fields.field_reader import open_classifier, require_validated
from giemsa.lightning_modules.images.model import ImageModel
from giemsa.paths import checkpoint_file
from giemsa.runs.provenance import about_public_data
from giemsa.runtime import hardware
from giemsa.runtime.threads import map_ahead, spare_threads


class Diagnosis(NamedTuple):
    """The tables that `giemsa diagnose` writes, and what its report needs besides.

    `scores` has all that is known of the objects, unrounded. `sightings` also has those that another
    photograph counts. `control_shares` is what the model called of each control.
    """

    patients: pd.DataFrame
    fields: pd.DataFrame
    controls: pd.DataFrame
    objects: pd.DataFrame
    scores: pd.DataFrame
    sightings: pd.DataFrame
    survey: Survey
    control_shares: pd.Series
    from_known_laboratories: int
    caveats: list[str]


class Reader:
    """What `giemsa.load` gives. It needs no Trainer, and writes no file."""

    def __init__(self, model: ImageModel) -> None:
        self.model = require_validated(model).eval()
        self.scorer, self.point = model.field_scorer(), model.operating_point

    def __reduce__(self) -> tuple[type, tuple[ImageModel]]:
        """For process pools. The scorer holds functions that cannot be pickled."""
        return type(self), (self.model,)

    def read(self, photograph: Given) -> pd.DataFrame:
        """The objects in a photograph, with the columns of objects.csv.

        A photograph that is set aside has none. A warning then gives the reason, and so does `attrs["problem"]`.
        """
        samples, records = self._recorded([photographs_of([photograph])])
        fields, objects = counts.tabulate(
            samples, records, self.scorer.classifier.names, self.scorer.film, self.point, None
        )
        table = counts.objects_table(counts.counted_objects(objects, fields), fields).reset_index(drop=True)
        if problem := table.attrs.setdefault("problem", fields["reason"][0]):
            warnings.warn(f"{fields['id'][0]} is set aside: {problem}.", stacklevel=2)
        return table

    def diagnose(
        self,
        photographs: Given | Iterable[Given],
        controls: Mapping[str, Given | Iterable[Given]] | None = None,
        rbc_count: float | None = None,
        wbc_count: float | None = None,
    ) -> pd.Series:
        """One patient's row of patients.csv. What the report would open with comes as warnings.

        Args:
            photographs: Arrays, Pillow images or paths; or the patient's folder, zip or manifest.
            controls: The photographs of people without malaria from the same laboratory, by person.
            rbc_count: The patient's own red cells a microlitre, if they are known.
            wbc_count: The same for the white cells.
        """
        if not isinstance(controls, Mapping | None):
            raise UserError("Give the controls by person, as in controls={'H1': photographs, 'H2': photographs}.")
        people = [photographs_of(photographs)]
        people += [photographs_of(own, str(name)) for name, own in (controls or {}).items()]
        given = {
            "red_cells_per_microlitre": require_count("rbc_count", rbc_count, *RED_CELL_COUNTS),
            "white_cells_per_microlitre": require_count("wbc_count", wbc_count, *WHITE_CELL_COUNTS),
        }
        samples, records = self._recorded(people)
        samples = samples.assign(**{name: count for name, count in given.items() if count is not None})
        diagnosis = self.diagnose_records(samples, records)
        for caveat in diagnosis.caveats:
            warnings.warn(caveat, stacklevel=2)
        return diagnosis.patients.iloc[0].rename(None)

    def diagnose_records(
        self,
        samples: pd.DataFrame,
        records: Sequence[FieldRecord],
        verdicts: pd.DataFrame | None = None,
        are_drawn: bool = False,
    ) -> Diagnosis:
        """`samples` has each record's `id`, `patient`, `sample` and `is_control`, and what a manifest knows."""
        scorer, point, judged = self.scorer, self.point, set() if verdicts is None else set(verdicts["id"])
        fields, objects = counts.tabulate(
            samples, records, scorer.classifier.names, scorer.film, point, self.model.provenance, judged
        )
        if verdicts is not None and judged:
            fields, objects = apply_verdicts(objects, fields, verdicts, scorer.classifier.names.predicted)
        sightings, objects = objects, counts.counted_objects(objects, fields)
        fields = counts.count_objects(fields, objects, scorer.film)
        fields, healthy = fields[~fields["is_control"]], fields[fields["is_control"]]
        controls = Controls(healthy[healthy["used"]], self._expectations)
        survey = measure_sensitivity(objects, fields, self.model.mark) if judged else Survey()
        setting_of = partial(self._expectations.setting_of, controls=controls, survey=survey)
        patients, known = diagnose_patients(fields, objects, setting_of, scorer, point.white_cell_floor is not None)
        caveats = self._about_the_model(are_drawn) + about_photographs(patients, fields, healthy)
        if unsure := int(objects["review"].eq(counts.UNSURE).sum()):
            caveats.append(f"Judged cells that are unsure or disputed, and so count by their scores alone: {unsure:,}.")
        if outliers := controls.outliers:
            caveats.append(
                f"The controls {format_list(outliers)} score as infected slides do, which raises every limit of "
                "detection and can hide an infection. Check that they are free of malaria."
            )
        table = counts.objects_table(objects, fields)
        return Diagnosis(patients, fields, healthy, table, objects, sightings, survey, controls.shares, known, caveats)

    @cached_property
    def _expectations(self) -> Expectations:
        return Expectations(self.point, self.scorer.film)

    def _recorded(self, people: Sequence[Iterable[Listed]]) -> tuple[pd.DataFrame, list[FieldRecord]]:
        """The first of the `people` is the patient, and the others are controls."""
        rows, records, device = [], [], self.model.device

        def pictures() -> Iterator[Callable[[], Image.Image]]:
            for number, own in enumerate(people):
                for listed in own:
                    rows.append(listed.row | {"is_control": number > 0})
                    yield listed.picture

        # A stream may close or overwrite each picture as soon as it is asked for the next.
        threads = spare_threads(device) if all(isinstance(own, list) for own in people) else 0
        prepared = map_ahead(partial(prepare_photograph, film=self.scorer.film), pictures(), threads)
        while batch := list(islice(prepared, photographs_at_once(device))):
            records += record_all(self.scorer, batch)
        samples = pd.DataFrame(rows).reindex(columns=["id", "patient", "is_control", *KNOWN_COLUMNS]).assign(sample="")
        refuse_ill_controls(samples)
        return samples, records

    def _about_the_model(self, are_drawn: bool) -> list[str]:
        caveats, provenance = [], self.model.provenance
        if self.model.card["synthetic"] and not are_drawn:
            caveats.append("The model was trained on synthetic cells. Its calls say nothing about real patients.")
        if self.point.borrows_sensitivity:
            caveats.append(
                "This model was validated without infected fields from its own laboratory. Its sensitivity there is "
                "assumed, so the parasitaemia and the limits of detection may be far off. Review the suspect cells."
            )
        if public := about_public_data(self.model.card):
            caveats += public
            if provenance is None:
                caveats.append("In your laboratory it may miss many parasites. Adapt it before you rely on its counts.")
        elif provenance is None or provenance.is_partial:
            caveats.append("This model is or was a shared checkpoint, and does not know all whom it was trained on.")
        return caveats


# Building a network draws its first weights, which must not change the caller's random numbers.
@torch.random.fork_rng(devices=[])
def open_reader(checkpoint: str | os.PathLike[str], device: str | torch.device) -> Reader:
    model = open_classifier(checkpoints.load(checkpoint_file(checkpoint)))
    device = torch.device(device)
    hardware.require_usable(device)
    hardware.use_true_fp32(device.type)
    return Reader(model.to(device))
