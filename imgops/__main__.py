from imgops.cli.main import main

main()
