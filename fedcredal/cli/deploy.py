"""`fedcredal site` and `fedcredal server`: a deployment on Flower."""

import typer

from fedcredal.cli.deploy_server import server
from fedcredal.cli.deploy_site import site

app = typer.Typer()
app.add_typer(site, name="site")
app.add_typer(server, name="server")
