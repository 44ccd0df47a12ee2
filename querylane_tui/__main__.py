from querylane_tui.cli import main

main()
