"""From seed sets to stored models: how users and campaigns are represented, fitted and scored."""
