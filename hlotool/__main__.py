from hlotool.cli import main

main()
