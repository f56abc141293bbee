"""`runs`: listing a workspace's runs, showing one and telling two apart, all without torch."""
