package httpapi

// Document returns the OpenAPI document.
func Document() any { return describeAPI(allRoutes()) }

// Patterns returns the verb and the path of each route.
func Patterns() (patterns []string) {
	for _, r := range allRoutes() {
		patterns = append(patterns, r.pattern)
	}
	return patterns
}
