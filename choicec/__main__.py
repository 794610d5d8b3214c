from choicec.cli import main

main()
