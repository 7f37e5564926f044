import sys

from numbact.cli.main import main

sys.exit(main())
