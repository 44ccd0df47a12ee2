"""Opens an account for each outlet, and carries one over when its export is renamed."""

import secrets
from collections.abc import Callable, Collection, Sequence

from querylane_tui.core.books.outlets import Outlet
from querylane_tui.store.books import Account, Books


def open_accounts(
    books: Books, outlets: Sequence[Outlet], with_progress: Collection[str], has_written: Callable[[str], bool]
) -> None:
    """`has_written` says whether an export wrote before the books were kept."""
    present = {outlet.key for outlet in outlets}
    for outlet in outlets:
        account = books.accounts.get(outlet.key) or _of_an_old_name(books, outlet, present)
        if account is None:
            account = _new_account(books, outlet)
            if books.is_upgraded and has_written(outlet.export):
                account.sources = list(outlet.sources)
                account.has_delivered = True
        gained = set(outlet.sources) - set(account.sources)
        account.lacks_earlier_rows |= not gained.isdisjoint(with_progress)
        account.export = outlet.export
        account.kind = outlet.kind
        account.sources = list(outlet.sources)
        if not (outlet.sources and outlet.kind in ("append", "upsert")):
            account.destination = outlet.destination
            account.lacks_earlier_rows = False
        books.accounts[outlet.key] = account
    for key, account in list(books.accounts.items()):
        if key not in present and not (account.has_delivered or account.owed or account.attempt):
            del books.accounts[key]


def _of_an_old_name(books: Books, outlet: Outlet, present: Collection[str]) -> Account | None:
    for key, account in books.accounts.items():
        if key not in present and (account.destination, account.kind) == (outlet.destination, outlet.kind):
            return books.accounts.pop(key)
    return None


def _new_account(books: Books, outlet: Outlet) -> Account:
    account = Account(id=secrets.token_hex(8), export=outlet.export, kind=outlet.kind, destination=outlet.destination)
    for sheet in books.accounts.values():
        if outlet.kind == sheet.kind == "whole" and sheet.destination == outlet.destination:  # of one workbook
            account.owed = list(sheet.owed)
            account.filed = {place: list(ids) for place, ids in sheet.filed.items()}
    return account
