"""`glassboost run`: execute an unchanged script, and trace each model that it trains.

The script gets a fresh interpreter (`launch`, `script`). Hooks on the libraries' training functions
(`hooks`, `libraries`) copy each model and its rows, and `session` keeps the copies that `journal`
chooses. They are replayed once the script has ended (`tracing`, `outcome`).

Until then only the standard library is imported, so the script finds the process as it expects.
"""
