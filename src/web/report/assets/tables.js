// Sorts, searches, folds and pages the tables that blocks.html writes. A flat table is a tree of one level.

const tables = (() => {
  const byName = new Intl.Collator("en", { numeric: true }).compare;

  function treeOf(rows) {
    const path = [{ children: [] }];
    for (const row of rows) {
      const depth = Number(row.dataset.depth ?? 0);
      const node = { row, children: [], unfolded: false };
      path[depth].children.push(node);
      path[depth + 1] = node;
      if (depth) row.style.setProperty("--depth", depth);
    }
    return path[0].children;
  }

  function searchText(node) {
    const cells = [...node.row.cells].filter((cell) => !cell.matches(".number") || cell.cellIndex === 0);
    return (node.text ??= [...cells.map((cell) => cell.textContent), node.row.dataset.detail].join("\n").toLowerCase());
  }

  // What is unknown comes last, in either direction.
  function sorted(nodes, { column, isNumber, sign }) {
    const keyOf = ({ row }) => (isNumber ? row.cells[column].dataset.value : row.cells[column].textContent) || null;
    const compare = ([left], [right]) =>
      left === null || right === null ? (left === null) - (right === null) : sign * (isNumber ? left - right : byName(left, right));
    return nodes.map((node) => [keyOf(node), node]).sort(compare).map(([, node]) => node);
  }

  // The rows to show, in order. A search also unfolds the way to each match.
  function visible(nodes, words, order) {
    return (order ? sorted(nodes, order) : nodes).flatMap((node) => {
      const matches = words.every((word) => searchText(node).includes(word));
      let below = words.length && !node.folded ? visible(node.children, words, order) : [];
      if (!below.length && matches && node.unfolded) below = visible(node.children, [], order);
      if (node.fold) node.fold.ariaExpanded = String(below.length > 0);
      return matches || below.length || (node.folded && words.length && visible(node.children, words).length) ? [node, ...below] : [];
    });
  }

  function rowsOf({ row }) {
    if (!row.matches(".open[data-detail]")) return [row];
    const cell = element("td", "", element("pre", "", row.dataset.detail));
    cell.colSpan = row.cells.length;
    return [row, element("tr", "detail", cell)];
  }

  // Gives each parent its button, and unfolds the top of the tree as far as fills the first screen.
  function addFolds(roots, room, update) {
    for (let level = roots; level.length; level = level.flatMap((node) => node.children)) {
      room -= level.length;
      const fits = level.reduce((count, node) => count + node.children.length, 0) <= room;
      for (const node of level.filter((each) => each.children.length)) {
        node.unfolded = fits || (level === roots && node === roots[0]);
        node.fold = element("button", "fold");
        node.fold.ariaLabel = "Fold or unfold";
        node.fold.onclick = () => {
          node.folded = node.fold.ariaExpanded === "true";
          node.unfolded = !node.folded;
          update();
          node.fold.focus();
        };
        node.row.cells[0].prepend(node.fold);
      }
    }
  }

  function enhance(box, state) {
    const { id } = box.dataset;
    const [body, heads] = [box.querySelector("tbody"), [...box.querySelectorAll("th")]];
    const rows = [...body.rows];
    const roots = treeOf(rows);
    const [count, more] = [element("span", "count"), element("button", "", "Show more")];
    const first = Number(box.dataset.shown);
    let limit = first;

    function order() {
      const asked = state.get(`${id}.sort`) ?? "";
      const column = heads.findIndex((head) => head.textContent === asked.replace(/^-/, ""));
      const sign = asked.startsWith("-") ? -1 : 1;
      heads.forEach((head, place) => (head.ariaSort = place !== column ? null : sign > 0 ? "ascending" : "descending"));
      return column < 0 ? null : { column, sign, isNumber: heads[column].matches(".number") };
    }

    function update() {
      const words = (state.get(`${id}.q`) ?? "").toLowerCase().split(/\s+/).filter(Boolean);
      const nodes = visible(roots, words, order());
      // A last few rows take no more room than the button that would show them.
      const shown = nodes.length <= limit + 3 ? nodes : nodes.slice(0, limit);
      body.replaceChildren(...shown.flatMap(rowsOf));
      more.hidden = shown.length === nodes.length;
      if (!nodes.length) count.textContent = "No row matches.";
      else count.textContent = more.hidden ? "" : `${shown.length} of ${nodes.length.toLocaleString("en-US")} rows`;
      count.hidden = !count.textContent;
    }

    for (const head of heads) {
      head.onclick = () => {
        const descending = head.ariaSort ? head.ariaSort === "ascending" : head.matches(".number");
        state.set(`${id}.sort`, (descending ? "-" : "") + head.textContent);
        update();
      };
    }
    more.onclick = () => {
      limit = Math.max(limit * 3, 50);
      update();
    };
    body.onclick = ({ target }) => {
      if (target.closest("a, button, .detail") || !getSelection().isCollapsed) return;
      target.closest("tr").classList.toggle("open");
      update();
    };
    body.onmouseover = ({ target }) => {
      const cell = target.closest("td");
      if (cell && cell.scrollWidth > cell.clientWidth) cell.title = cell.textContent;
    };
    if (!box.querySelector("form") && (rows.length > 5 || state.get(`${id}.q`))) {
      const search = Object.assign(element("input"), { type: "search", placeholder: "Search", ariaLabel: "Search this table" });
      search.value = state.get(`${id}.q`) ?? "";
      search.oninput = () => {
        state.set(`${id}.q`, search.value);
        update();
      };
      box.querySelector(".toolbar").append(search);
    }
    box.querySelector(".foot").prepend(count, more);
    if (box.matches(".tree")) {
      addFolds(roots, first, () => {
        limit = Math.max(limit, body.rows.length + 50);
        update();
      });
    }
    update();
  }

  // Turns the titles of a card's tables into tabs.
  function addTabs(boxes, state) {
    const key = `${boxes[0].closest("section").id}.tab`;
    const titles = boxes.map((box) => box.querySelector("h3").textContent);
    const select = (chosen) => boxes.forEach((box) => (box.hidden = box !== chosen));
    for (const box of boxes) {
      box.querySelector("h3").replaceWith(element("div", "tabs", ...boxes.map((other, place) => {
        const button = element("button", "", titles[place]);
        button.ariaPressed = String(other === box);
        button.onclick = () => {
          state.set(key, place ? other.dataset.id : "");
          select(other);
          other.querySelector(".tabs").children[place].focus();
        };
        return button;
      })));
    }
    select(boxes.find((box) => box.dataset.id === state.get(key)) ?? boxes[0]);
  }

  return {
    enhance(state) {
      for (const card of document.querySelectorAll(".tables")) {
        const boxes = [...card.children];
        boxes.forEach((box) => enhance(box, state));
        if (boxes.length > 1) addTabs(boxes, state);
      }
    },
  };
})();
