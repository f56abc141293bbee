from storyctl.cli.main import main

main()
