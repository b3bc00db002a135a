import pytest

from keenfit.files.reading import read


@pytest.fixture
def load(tmp_path):
    """Read text or bytes as the contents of a file."""

    def load(contents, **options):
        path = tmp_path / "data.txt"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return read(path, **options)

    return load
