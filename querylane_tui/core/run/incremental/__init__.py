"""Reading only what is new: which files are new, and how a watermark moves."""
