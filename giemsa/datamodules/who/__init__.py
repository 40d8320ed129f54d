"""Who is who: the patients and samples that folders, file names and manifests stand for."""
