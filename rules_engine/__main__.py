from rules_engine.cli.main import main

main()
