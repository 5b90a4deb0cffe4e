"""Colors, contrast stretches and legends for previews and the viewer."""
