from nodeemu.cli import main

main()
