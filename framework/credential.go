package framework

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"
)

// ReadCredential reads a principal and its secret in either of Mesos's forms:
// a line with both, or JSON with "principal" and "secret". Its errors never quote the file.
func ReadCredential(path string) (principal, secret string, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	var text string
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		if start := strings.TrimSpace(line); !strings.HasPrefix(start, "#") && !strings.HasPrefix(start, "//") {
			text += line
		}
	}
	text = strings.TrimSpace(text)
	var credential struct{ Principal, Secret string }
	words := strings.Fields(text)
	switch {
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return "", "", fmt.Errorf("%s is not UTF-8 text; if it is UTF-16, save it again as UTF-8", path)
	case strings.HasPrefix(text, "{"):
		if json.Unmarshal([]byte(text), &credential) != nil || credential.Principal == "" || credential.Secret == "" {
			return "", "", fmt.Errorf(`%s is not JSON of the form {"principal": "...", "secret": "..."}`, path)
		}
		return credential.Principal, credential.Secret, nil
	case len(words) != 2:
		return "", "", fmt.Errorf("%s has %d words; it must have two, a principal and its secret", path, len(words))
	}
	return words[0], words[1], nil
}
