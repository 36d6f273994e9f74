"""What every row shares: the options, the cores, a certificate and a scratch folder."""

import string
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from processes import LOOPBACK, run

CONFIGS = Path(__file__).resolve().parent / "configs"
CIPHER = "TLS_AES_128_GCM_SHA256"


class _ConfigTemplate(string.Template):
    delimiter = "@"  # nginx has its own use for "$".


@dataclass(frozen=True)
class Rig:
    scratch: Path
    cores: Sequence[int]
    binary: Path | None
    baseline: Path | None
    contenders: Sequence[str]
    all_settings: bool

    @property
    def load_core(self) -> int:
        """Shared by the load generator and the origin. Contenders take cores from the front."""
        return self.cores[-1]

    @property
    def cert(self) -> Path:
        return self.scratch / "cert.pem"

    @property
    def key(self) -> Path:
        # HAProxy looks for the key under this name.
        return self.scratch / "cert.pem.key"

    def make_certificate(self) -> None:
        run(
            "openssl",
            *("req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=localhost"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-addext", f"subjectAltName=DNS:localhost,IP:{LOOPBACK}"),
            *("-keyout", str(self.key), "-out", str(self.cert)),
        )

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def render(self, config: str, **values: object) -> Path:
        """Fills in a template from `configs`, and writes it to a folder of its own."""
        template = _ConfigTemplate((CONFIGS / config).read_text())
        path = self.new_folder() / config
        path.write_text(template.substitute(values, cert=self.cert, key=self.key, cipher=CIPHER))
        return path
