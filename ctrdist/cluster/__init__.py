"""Starting workers. Only this package imports Ray, and only in processes of its own."""
