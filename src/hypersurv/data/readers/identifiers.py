"""Finding the patient that a sample, slide or file name belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hypersurv.core.errors import InputError, listing

ID_COLUMNS = (
    *("patient_id", "patient", "case_submitter_id", "cases_submitter_id", "submitter_id"),
    *("bcr_patient_barcode", "case_id", "patientid", "patient_identifier", "participant_id"),
    *("subject_id", "case", "id", "sample", "sample_id", "sampleid", "patient_filename"),
)
_BARCODE = re.compile(
    r"tcga[-._]([a-z0-9]{2})[-._]([a-z0-9]{4})(?:[-._](\d\d)[a-z]?)?(?![a-z0-9])", re.IGNORECASE
)
_FILE_SUFFIX = re.compile(r"\.(svs|tiff?|ndpi|mrxs|scn|bif|czi|pt|h5|npy|txt|pdf)$", re.IGNORECASE)
_FIRST_NORMAL_TYPE = 10


def canonical(name: str) -> str:
    """A TCGA barcode as its patient's, however it is spelled. Other names stay as they are."""
    barcode = _BARCODE.match(name)
    return f"TCGA-{barcode[1]}-{barcode[2]}".upper() if barcode else name


def sample_type(name: str) -> int:
    """A TCGA barcode's sample type: 1 for a primary tumour or where none is given."""
    barcode = _BARCODE.match(name)
    return int(barcode[3]) if barcode and barcode[3] else 1


def _key(name: str) -> str:
    return _FILE_SUFFIX.sub("", name).casefold()


@dataclass
class Matches:
    """The names that belong to each patient, by position, and those left out with the reason."""

    positions: dict[str, list[int]]
    left_out: dict[str, list[str]] = field(default_factory=dict)


class Matcher:
    """Looks up the patients of a clinical table.

    Args:
        patients: The patients who are kept.
        excluded: Patients of the table who are not, so that their files are taken for nobody's.
        aliases: The patient of each slide or sample name that a table lists.
    """

    def __init__(
        self,
        patients: Sequence[str],
        excluded: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.patients = patients
        self._excluded = set(excluded)
        self._exact = {*patients, *self._excluded}
        spellings = defaultdict(list)
        for patient in self._exact:
            spellings[_key(patient)].append(patient)
        self._loose = {key: found[0] for key, found in spellings.items() if len(found) == 1}
        self._aliases = {_key(name): canonical(owner) for name, owner in (aliases or {}).items()}

    def patient(self, name: str, by_prefix: bool = False) -> str | None:
        """The patient of ``name``. With ``by_prefix``, ``P7_slide2`` belongs to ``P7``."""
        own = self._aliases.get(_key(name), canonical(name))
        if own in self._exact:
            return own
        cuts = [m.start() for m in re.finditer(r"[-_. ]", own)] if by_prefix else []
        keys = (_key(own[:cut]) for cut in [len(own), *reversed(cuts)])
        return next((self._loose[key] for key in keys if key in self._loose), None)

    def match(self, names: Sequence[str], source: object, by_prefix: bool = False) -> Matches:
        """Sort ``names`` by patient, leaving out normal tissue."""
        positions, left_out = defaultdict(list), defaultdict(list)
        for position, name in enumerate(names):
            patient = self.patient(name, by_prefix)
            if patient is None:
                left_out["no such patient"].append(name)
            elif patient in self._excluded:
                left_out["the patient has no usable outcome"].append(name)
            elif sample_type(name) >= _FIRST_NORMAL_TYPE:
                left_out["normal tissue"].append(name)
            else:
                positions[patient].append(position)
        if not positions:
            raise self.mismatch(names, source)
        return Matches(dict(positions), dict(left_out))

    def mismatch(self, names: Sequence[str], source: object) -> InputError:
        """The error for a source that shares no patient with the clinical table."""
        return InputError(
            f"Nothing in {source} matches a patient's tumour. It has {listing(names, 4)}; the "
            f"clinical table has {listing(self.patients, 4)}. Check --id, or give --slide-table."
        )
