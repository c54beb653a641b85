"""What the views and fronts need of a profile besides its public members."""

from inspector._profile.profile import Profile


def slowest_node(profile: Profile, group: str, *, by: str, depth: int | None) -> str | None:
    """The slowest node in one row of `profile.to_frame(by=by, depth=depth)`."""
    return max(profile._groups(by, depth).get(group, ()), key=profile._seconds.__getitem__, default=None)
