GOLANGCI_LINT ?= golangci-lint
PROTOS = $(shell git ls-files --cached --others --exclude-standard '*.proto')
PYTHON = $(shell git ls-files '*.py')
# The Python package and its users are checked beside Dask, by a mypy that knows typed **kwargs.
PYTHON_PACKAGE = $(filter python/src/% examples/snakemake/%,$(PYTHON))
# JSONObject must have the names of the class that it stands in for, which the style rules do not allow.
JAVA = $(shell git ls-files '*.java' ':!*/JSONObject.java')
DESCRIPTORS = google.protobuf.FileDescriptorSet google/protobuf/descriptor.proto
HADOOP_PROTOS = RpcHeader IpcConnectionContext ProtobufRpcEngine2 Security yarn_protos yarn_service_protos yarn_security_token
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
API_REFERENCE = protoc --include_source_info --include_imports --descriptor_set_out=/dev/stdout $(sort $(wildcard api/*.proto)) | go run ./internal/apiref

.PHONY: build dist image demo test test-cgroup2 test-kubernetes test-install test-wheel test-systemd test-arm64 soak lint bench bench-kubernetes generate api-reference check-api-reference

build: ## One static binary, bin/sluice.
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o bin/sluice ./cmd/sluice

dist: ## Archives, Debian packages and checksums in dist/. TARGETS=linux/amd64 builds only that.
	packaging/dist $(TARGETS)

image: ## An OCI image in bin/sluice-image.tar, made without Docker. IMAGE=HOST/NAME:TAG names it. Needs busybox-static.
	packaging/image bin/sluice-image.tar $(IMAGE)

demo: build ## The main job: capacity rises from zero and falls back.
	bin/sluice dev --watch -- sluice run --cpu 0.5 --mem 128M -n 4 -- sh -c 'echo hello'

test: ## Every test that this machine can run. TESTFLAGS=-race adds the race detector.
	go test $(TESTFLAGS) ./...

test-cgroup2: build ## The tests of cgroups again, on a kernel with only cgroup v2; needs QEMU.
	.ci/test-cgroup2

test-kubernetes: ## The contract and the integration suite on a real control plane, and a few tests on a real kubelet; needs root and QEMU.
	.ci/test-kubernetes

test-install: dist ## Installs from dist/ and with `go install`, runs the main job, and cleans up; needs root.
	.ci/test-install

test-wheel: build ## Builds the Python package, installs it outside the checkout, and runs the README's example.
	.ci/test-wheel

test-systemd: ## Installs, runs, upgrades and removes the Debian package under systemd; needs root and QEMU. Not in CI.
	.ci/test-systemd

test-arm64: ## The main job and the node's tests on an arm64 kernel; needs QEMU. Not in CI.
	.ci/test-arm64

soak: ## The simulation on 10,000 seeds, and real processes killed 200 times.
	go test ./simulation -run 'Simulation$$' -timeout 0 -sim.seeds 10000
	SLUICE_SOAK_KILLS=200 go test ./integration -run Soak -v -timeout 2h

lint: check-api-reference ## Compiling the Java needs SLUICE_TEST_SPARK_HOME and SLUICE_TEST_FLINK_HOME, and checking the Python package SLUICE_TEST_PYTHON.
	go vet ./... && $(GOLANGCI_LINT) run --build-tags manpages
	cd bench && go vet ./... && $(GOLANGCI_LINT) run
	shellcheck .ci/* packaging/dist packaging/image packaging/deb/p* $(shell git ls-files '*.sh')
	flake8 $(PYTHON)
	mypy --strict --cache-dir=/dev/null $(filter-out integration/testdata/% python/tests/% $(PYTHON_PACKAGE),$(PYTHON))
	MYPYPATH=python/src "$$SLUICE_TEST_PYTHON" -m mypy --strict --cache-dir=/dev/null --config-file python/pyproject.toml $(PYTHON_PACKAGE)
	@# Google's rules only warn.
	checkstyle -c /google_checks.xml $(JAVA) | awk '{ print } /^\[/ { bad = 1 } /^Audit done/ { done = 1 } END { exit bad || !done }'
	javac -Xlint:all,-path -Werror -proc:none -d bin/classes -cp "$$SLUICE_TEST_SPARK_HOME/jars/*:$$SLUICE_TEST_FLINK_HOME/lib/*" $(JAVA)
	cd rm/dashboard && npm ci --ignore-scripts --no-audit --no-fund && npm run lint
	cppcheck --quiet --error-exitcode=1 --enable=warning,style,portability $(shell git ls-files '*.c')

bench: build ## Each target beside its baseline. ONLY=pattern picks some, and TRACE=file names a trace's tasks.
	cd bench && go run . -only '$(ONLY)' -trace '$(abspath $(TRACE))'

bench-kubernetes: build ## Those of Kubernetes, on a throwaway control plane; needs root.
	cd bench && go build -o ../bin/bench . && ../.ci/with-kubernetes --no-node ../bin/bench -only '^kubernetes-$(ONLY)'

api-reference:
	page=$$($(API_REFERENCE)) && printf '%s\n' "$$page" >docs/reference/api.md

check-api-reference:
	@$(API_REFERENCE) | diff docs/reference/api.md - || { echo 'docs/reference/api.md is out of date: run make generate' >&2; exit 1; }

generate: api-reference ## Regenerate code and the API reference from the .proto files; needs protoc.
	protoc --plugin=protoc-gen-go="$$(go tool -n protoc-gen-go)" \
		--plugin=protoc-gen-connect-go="$$(go tool -n protoc-gen-connect-go)" \
		--go_out=. --go_opt=paths=source_relative \
		--connect-go_out=. --connect-go_opt=paths=source_relative,package_suffix,simple $(PROTOS)
	@# The HDFS client has some of the same messages, and two of one name cannot be linked. Names are not on the wire.
	protoc --decode=$(DESCRIPTORS) <yarn/hadoop/yarn.binpb \
		| sed -E '/java_generate_equals/d; s/"(\.?)hadoop\./"\1sluice.hadoop./; s|"([A-Za-z0-9_]+\.proto)"|"yarn/hadoop/\1"|' \
		| protoc --encode=$(DESCRIPTORS) \
		| protoc --plugin=protoc-gen-go="$$(go tool -n protoc-gen-go)" --descriptor_set_in=/dev/stdin --go_out=. --go_opt=paths=source_relative \
			$(HADOOP_PROTOS:%=--go_opt=Myarn/hadoop/%.proto=github.com/sluice-scheduler/sluice/yarn/hadoop) $(HADOOP_PROTOS:%=yarn/hadoop/%.proto)
	@# Their descriptors are registered on first use: see yarn/hadoop/register.go.
	perl -pi -e 's/^func init\(\) \{ (\w+)\(\) \}/func init() { unregistered = append(unregistered, $$1) }/;' \
		-e 's/^(?=\t(mi := &|return &?)file_\w+_(msg|enum)Types\[)/\tregister()\n/' yarn/hadoop/*.pb.go
