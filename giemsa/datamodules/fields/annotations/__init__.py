"""Reading annotated fields as their tools export them."""

from giemsa.datamodules.fields.annotations.listing import (
    AnnotatedListing,
    list_annotated_fields,
    list_healthy_fields,
    list_plain_fields,
)

__all__ = ["AnnotatedListing", "list_annotated_fields", "list_healthy_fields", "list_plain_fields"]
