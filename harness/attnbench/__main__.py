from attnbench.ui.cli import main

main()
