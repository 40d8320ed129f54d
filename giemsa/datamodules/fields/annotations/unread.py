"""What to say when pictures have no annotations that can be read."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from giemsa.datamodules.fields.annotations.found_objects import HELPER_FILES
from giemsa.datamodules.fields.annotations.picture_index import PictureIndex
from giemsa.datamodules.fields.annotations.yolo_config import is_names_file
from giemsa.datamodules.fields.photograph_listing import PATIENTS_FILE
from giemsa.errors import UserError, format_list

_OF_A_TOOL = re.compile(r".*\.(\w*jsonl?(\.gz)?|xml|[ct]sv|xlsx?|ods|roi|zip|np[yz]|mat|qpdata|qpproj|tfrecord)")


def refuse_unread_corrections(path: Path, unread: Collection[str]) -> None:
    """For a folder that `diagnose --boxes` wrote, in which only the model's own boxes could be read."""
    own = (*HELPER_FILES, PATIENTS_FILE)
    if added := [file for file in unread if _OF_A_TOOL.fullmatch(file.lower()) and not file.endswith(own)]:
        raise UserError(
            f"{path} has only giemsa's own boxes, since {format_list(added, 3)} cannot be read. Unpack a zip, or "
            "export the corrections as COCO or in another format of docs/annotations.md."
        )


def about_unannotated(path: Path, pictures: Sequence[str], unread: Collection[str], others_are_read: bool) -> str:
    """`unread` are the source's files that are neither pictures nor annotations."""
    index = PictureIndex(list(pictures))
    suspects = [
        file
        for file in unread
        if not (is_names_file(file) or file.lower().endswith(PATIENTS_FILE))
        and (index.named_by(file) or (_OF_A_TOOL.fullmatch(file.lower()) and not others_are_read))
    ]
    if suspects:
        return (
            f"{path} has no boxes that can be read for {format_list(pictures, 3)}. {format_list(suspects, 3)} may be "
            "meant for them, but holds no boxes or points in a format that giemsa reads. Export them as COCO, or in "
            "another format of docs/annotations.md."
        )
    if others_are_read:
        return (
            f"These pictures in {path} have no label file or entry: {format_list(pictures, 3)}. Annotate or remove "
            "them; or give one annotation file as the source, to use only the pictures that it lists. If they are "
            "from people without malaria, move them to a folder named uninfected."
        )
    return (
        f"{path} holds whole fields without annotations ({format_list(pictures, 3)}). Add their annotations, "
        "or, if they are of people without malaria, put them in a folder named uninfected."
    )
