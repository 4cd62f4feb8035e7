"""`python -m ligru_asr` is `ligru-asr`."""

import sys

from .cli.main import main

sys.exit(main())
