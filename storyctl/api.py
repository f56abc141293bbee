"""What plugin authors and Python users import. Every other module but `testing` is internal.

`api.pyi` lists the names. They load on first use, so importing this module does not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("storyctl", __file__)
