from glassboost.cli import main

main()
