"""Going on when the deployed adapter's file is damaged."""

import logging

from coordinator.ledger.files import Damaged
from coordinator.ledger.ledger import Ledger

log = logging.getLogger(__name__)


def replace_newest(ledger: Ledger, damage: Damaged) -> bool:
    """Deploy the version before it again, at the cost of one round. Whether that was possible.

    Only a round is undone. The version before an erasure still has the deleted data in it.
    """
    with ledger.transaction():
        newest = ledger.version
        from_a_round = ledger.count("round", newest - 1) or ledger.count("repair", newest - 1)
        if damage.file != ledger.files.version_file(newest) or not from_a_round:
            return False
        try:
            earlier = ledger.files.version(newest - 1)
        except Damaged:
            return False
        ledger.add_version("rewind", earlier, source=newest - 1)
        ledger.note_thinned(newest)
    damage.file.unlink(missing_ok=True)
    log.warning("Version %d is damaged, so version %d is deployed again.", newest, newest - 1)
    return True
