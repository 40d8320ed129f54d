"""The report, as the last step of a run."""

from lightning import Callback, LightningModule, Trainer

from giemsa.callbacks.context import files_of, is_first


class Report(Callback):
    """Draws the plots and writes report.html from the files of the run folder."""

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Imported late: Matplotlib takes a second that a config error should not wait for.
        from giemsa.report.run_page import write_report

        if is_first(trainer) and stage != "validate":
            write_report(files_of(trainer))
