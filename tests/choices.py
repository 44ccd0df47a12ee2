"""Answers a run that has stopped for a decision, as a user would."""


def offered(run, node):
    """The choices that have a command, by their answer or, for a run, by its options."""
    report = run.nodes[node]
    assert report.choices, (report.status, report.error)
    return {_answer(choice.command): choice for choice in report.choices if choice.command}


def _answer(command):
    if command[0] == "state":
        return command[-1].partition(":")[0]
    return " ".join(word for word in command if word in ("--reset", "--again"))


def take(box, run, node, answer):
    """Gives the choice's command as it is printed. Returns its effect."""
    choice = offered(run, node)[answer]
    done = box.command(*choice.command)
    assert done.returncode == 0, done.stdout + done.stderr
    return choice.effect
