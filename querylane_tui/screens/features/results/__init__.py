"""The lower pane: a result's rows, columns and chart, and the Log."""
