"""Which servers' certificates are trusted."""

import ssl


def context_trusting(authority: str | None) -> ssl.SSLContext:
    """Returns a context that trusts the certificates in this file, or else the system's. Raises OSError."""
    context = ssl.create_default_context(cafile=authority)
    if authority:
        # From 3.13 on, Python wants extensions that home-made certificates lack, among them MySQL's own.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
