from gatekeeper.service.client import main

main()
