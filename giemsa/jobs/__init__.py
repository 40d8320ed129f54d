"""What each kind of model prepares, measures and shows."""
