"""The NIH thin-smear cells (Rajaraman et al. 2018, doi:10.7717/peerj.4568), downloaded once."""

from pathlib import Path

import pooch

from giemsa.errors import UserError
from giemsa.runtime import cache
from giemsa.runtime.console import Progress, say

URL = "https://data.lhncbc.nlm.nih.gov/public/Malaria/cell_images.zip"
SHA256 = "0a949556b2414159b5100192609805376654c4266d8d187be9b1922fad43c668"
SIZE = 353_452_851
_NAME = "cell_images.zip"


def fetch() -> Path:
    def download(folder: Path) -> None:
        cache.require_room(SIZE, "The NIH cells")
        say(f"Downloading the NIH cells ({SIZE / 1e6:.0f} MB) from {URL}")
        pooch.get_logger().setLevel("WARNING")
        way_on = "Try again, or fetch the zip elsewhere and give it as --data.path."
        with _Bar("Downloading", SIZE) as bar:
            try:
                downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**18)
                pooch.retrieve(URL, f"sha256:{SHA256}", _NAME, folder, downloader=downloader)
            except OSError as error:
                raise UserError(f"The NIH cells could not be downloaded ({type(error).__name__}). {way_on}") from error
            except ValueError as error:
                raise UserError(f"The download's checksum is wrong, so it was deleted. {way_on}") from error

    def is_whole(folder: Path) -> bool:
        return pooch.file_hash(str(folder / _NAME)) == SHA256

    return cache.built_once("downloads", SHA256[:32], download, is_whole) / _NAME


class _Bar(Progress):
    """Our progress, under the names that pooch calls."""

    update = Progress.advance

    def reset(self) -> None:
        self.done = 0
