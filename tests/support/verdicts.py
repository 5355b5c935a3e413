"""A verdict, in the forms that tests compare."""


def kinds(emulator):
    return sorted(problem.kind for problem in emulator.verify().problems)


def only_problem(emulator):
    (problem,) = emulator.verify().problems
    return problem
