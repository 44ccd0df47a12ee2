"""The places that hold the files which sources read and exports write."""
