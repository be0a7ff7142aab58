"""`hlotool doctor`."""

from hlotool.cli import common


def doctor() -> None:
    """Check the installation: versions, devices, JAX's seams and the cache.

    It says what to install for anything missing, and exits with 3 if something is broken.
    """
    common.configure_jax(None)
    from hlotool.cli import diagnosis

    faults = 0
    for title, checks in diagnosis.sections():
        print(title)
        for check in checks:
            faults += check.status == diagnosis.BROKEN
            print(f"  {check.status:8}{check.text}")
            if check.remedy:
                print(f"  {'':8}{check.remedy}")
    if faults:
        common.fail_check(f"{faults} {'check fails' if faults == 1 else 'checks fail'}.")
