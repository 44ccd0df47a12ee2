import click
from click.shell_completion import get_completion_class


@click.command("completion", short_help="Print the script that completes commands, jobs and nodes.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the completion script for SHELL. Add one of these to its start-up file:

    \b
      eval "$(querylane-tui completion bash)"
      eval "$(querylane-tui completion zsh)"
      querylane-tui completion fish | source
    """
    completion = get_completion_class(shell)
    assert completion
    click.echo(completion(context.find_root().command, {}, "querylane-tui", "_QUERYLANE_TUI_COMPLETE").source())
