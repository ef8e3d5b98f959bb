import pytest

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.database import Database
from coordinator.protocol.host.storage import exclusive, in_use


def test_a_failed_transaction_changes_nothing(tmp_path):
    db = Database(tmp_path / "db", [], 1)
    with pytest.raises(KeyboardInterrupt), db.transaction():
        with db.transaction():
            db.set("key", 1)
        raise KeyboardInterrupt
    assert db.setting("key") is None


def test_a_newer_format_or_a_foreign_file_is_refused_and_left_alone(tmp_path):
    Database(tmp_path / "newer", [], 2)
    (tmp_path / "foreign").write_text("not a database " * 20)
    for name, message in (("newer", "has format 2"), ("foreign", "Cannot open")):
        content = (tmp_path / name).read_bytes()
        with pytest.raises(MuteError, match=message):
            Database(tmp_path / name, [], 1)
        assert (tmp_path / name).read_bytes() == content


def test_migrations_run_in_order_from_the_format_found_and_only_once(tmp_path):
    ran = []
    migrations = [lambda db, to=to: ran.append(to) for to in (2, 3, 4)]
    Database(tmp_path / "db", [], 2, migrations[:1])
    assert ran == []
    for _ in range(2):
        db = Database(tmp_path / "db", [], 4, migrations)
        assert (ran, db.rows("PRAGMA user_version")[0][0]) == ([3, 4], 4)


def test_a_failed_migration_undoes_those_before_it(tmp_path):
    Database(tmp_path / "db", ["CREATE TABLE old (a)"], 1)
    content = (tmp_path / "db").read_bytes()
    with pytest.raises(MuteError, match="no such table"):
        Database(tmp_path / "db", [], 3, [lambda db: db.rows("DROP TABLE old")] * 2)
    assert (tmp_path / "db").read_bytes() == content


def test_a_folder_has_one_owner_at_a_time(tmp_path):
    with exclusive(tmp_path, "agent"):
        assert in_use(tmp_path)
        with pytest.raises(MuteError, match="Another agent"), exclusive(tmp_path, "agent"):
            pass
    assert not in_use(tmp_path)
