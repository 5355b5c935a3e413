"""A live model behind a plain Messages API, to which every server tool is an ordinary one."""
