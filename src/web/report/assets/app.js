// Shows the page that the address names, and keeps what the reader chose in the address, so that a link shares it.
// The address follows `?` on the server and `#` in a file, whose pages are unpacked as they are asked for.

(() => {
  const NAMES = ["fleet", "list", "find", "job", "run", "capture", "trace", "change", "base", "new", "page"];
  const { home } = document.body.dataset;
  const prefix = home ? "#" : "?";
  const main = document.querySelector("main");
  const go = (address) => location.assign(prefix + address);

  // The part of an address that names a page, in one spelling.
  function pageOf(address) {
    const pairs = new URLSearchParams(address);
    return NAMES.filter((name) => pairs.has(name)).map((name) => `${name}=${encodeURIComponent(pairs.get(name))}`).join("&");
  }

  function currentAddress() {
    const address = (home ? location.hash : location.search).slice(1);
    return pageOf(address) ? address : [home ?? "fleet", address].filter(Boolean).join("&");
  }

  function withState(name, value) {
    const pairs = new URLSearchParams(currentAddress());
    if (value) pairs.set(name, value);
    else pairs.delete(name);
    return prefix + pairs;
  }

  const state = {
    get: (name) => new URLSearchParams(currentAddress()).get(name),
    set(name, value) {
      history.replaceState(history.state, "", withState(name, value));
      pointSections();
    },
  };

  function pointSections() {
    for (const link of main.querySelectorAll("a[data-at]")) link.href = withState("at", link.dataset.at);
  }

  const scrollToSection = () => document.getElementById(state.get("at"))?.scrollIntoView();

  function markSection() {
    const sections = [...main.querySelectorAll("section")];
    const atEnd = scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 2;
    const asked = atEnd && sections.find((section) => section.id === state.get("at") && section.getBoundingClientRect().top > 0);
    const current = asked || (sections.findLast((section) => section.getBoundingClientRect().top < 100) ?? sections[0]);
    for (const link of main.querySelectorAll(".contents a")) link.ariaCurrent = link.dataset.at === current.id ? "true" : null;
  }

  function enhance() {
    for (const link of document.querySelectorAll(".top nav a")) {
      link.ariaCurrent = pageOf(link.getAttribute("href").slice(1)) === pageOf(currentAddress()).replace(/&(find|page)=.*/, "") ? "page" : null;
    }
    pointSections();
    tables.enhance(state);
    charts.draw(go);
    scrollToSection();
    markSection();
    main.dataset.shown = pageOf(currentAddress());
  }

  function setUpTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)");
    // A browser can refuse storage, and then the choice lasts as long as the page.
    const stored = (use) => {
      try {
        return use(localStorage);
      } catch {
        return null;
      }
    };
    const apply = (isDark) => {
      document.documentElement.classList.toggle("dark", isDark);
      if (main.dataset.shown) charts.draw(go, true);
    };
    const chosen = () => stored((storage) => storage.getItem("tracemill-theme"));
    const follow = () => apply(chosen() ? chosen() === "dark" : system.matches);
    document.getElementById("theme").onclick = () => {
      const isDark = !document.documentElement.matches(".dark");
      stored((storage) => storage.setItem("tracemill-theme", isDark === system.matches ? "" : isDark ? "dark" : "light"));
      apply(isDark);
    };
    system.onchange = onafterprint = follow;
    onbeforeprint = () => apply(false);
    follow();
  }

  function setUpFile() {
    const packed = new Map([...document.querySelectorAll("script[data-page]")].map((page) => [pageOf(page.dataset.page), page]));
    const homeHtml = main.innerHTML;
    const scrolled = new Map();

    async function htmlOf(page) {
      if (page === pageOf(home)) return homeHtml;
      if (!packed.has(page)) return document.getElementById("missing").innerHTML;
      const bytes = Uint8Array.from(atob(packed.get(page).textContent), (letter) => letter.charCodeAt(0));
      return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
    }

    function markAbsent() {
      for (const link of main.querySelectorAll("a[href^='#']:not([data-at])")) {
        const page = pageOf(link.getAttribute("href").slice(1));
        if (page === pageOf(home) || packed.has(page)) continue;
        link.classList.add("absent");
        link.title = "Not in this report";
      }
    }

    // Each entry of the browser's history gets a number, under which its place on the page is kept for going back.
    async function show() {
      const page = pageOf(currentAddress());
      const html = await htmlOf(page);
      if (page !== pageOf(currentAddress())) return;
      if (!history.state) history.replaceState(Math.random(), "");
      const place = scrolled.get(history.state);
      charts.dispose();
      main.innerHTML = html;
      document.title = `${main.firstElementChild.dataset.title ?? "Not in this report"} · tracemill`;
      markAbsent();
      scrollTo(0, 0);
      enhance();
      if (place) scrollTo(0, place);
    }

    history.scrollRestoration = "manual";
    addEventListener("scroll", () => main.dataset.shown === pageOf(currentAddress()) && scrolled.set(history.state, scrollY));
    addEventListener("hashchange", show);
    show();
  }

  main.addEventListener("click", (click) => {
    const link = click.target.closest("a[data-at]");
    if (!link || click.ctrlKey || click.metaKey || click.shiftKey) return;
    click.preventDefault();
    state.set("at", link.dataset.at);
    scrollToSection();
  });
  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(() => charts.draw(go), 100);
  });
  addEventListener("scroll", markSection);
  setUpTheme();
  if (home) setUpFile();
  else enhance();
})();
