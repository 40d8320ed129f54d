from giemsa.cli import main

main()
