PROTOS := $(shell git ls-files --cached --others --exclude-standard '*.proto')

.PHONY: generate

generate: ## Regenerate code from the .proto files; needs protoc.
	protoc --plugin=protoc-gen-go="$$(go tool -n protoc-gen-go)" \
		--plugin=protoc-gen-connect-go="$$(go tool -n protoc-gen-connect-go)" \
		--go_out=. --go_opt=paths=source_relative \
		--connect-go_out=. --connect-go_opt=paths=source_relative,package_suffix,simple $(PROTOS)
